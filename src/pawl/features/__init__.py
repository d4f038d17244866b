"""One folder for each thing that people do with Pawl. Each is listed in `pawl.app`."""
