"""What an interpreter has and accepts. `profiles/` is measured data."""
