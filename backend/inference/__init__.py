"""The serving runtime of the models: batching, bundle reloading, and the model server's client."""
