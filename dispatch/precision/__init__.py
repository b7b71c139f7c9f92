"""The stage that narrows a verified model's layers, as far as measurement allows."""
