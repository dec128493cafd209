"""The values that the other packages pass around, and the limits on input."""
