"""Monitoring networks: station observations beside a CTM's forecasts."""
