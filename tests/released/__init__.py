"""The two promises: what was written against a release, or stored by one, keeps working."""
