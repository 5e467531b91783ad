"""The device's number formats and its matrix unit's sums, in torch."""
