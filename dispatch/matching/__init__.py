"""The dispatcher: pure, cached, and usable with no exporter and no runtime."""
