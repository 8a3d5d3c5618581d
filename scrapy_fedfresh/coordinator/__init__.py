"""The only writer of a state. It takes batches, teaches the model and leases pages."""
