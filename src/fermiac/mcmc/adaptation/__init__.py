"""The parts of warm-up: its windows, the mass matrix, the step size, the centring and the thinning."""
