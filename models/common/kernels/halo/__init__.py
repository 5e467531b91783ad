"""What ttnn's conv and pools share: the halo op, which first gives each core its neighbours' borders."""
