"""/v1/completions and /completions"""
