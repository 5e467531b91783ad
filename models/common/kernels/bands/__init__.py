"""What the direct conv and the direct pool share: gathering bands of input, and scattering their results."""
