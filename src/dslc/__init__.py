"""Checked answers to continuous-time stochastic control problems."""
