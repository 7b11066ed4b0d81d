"""Data: prompt formats that models do not carry themselves."""
