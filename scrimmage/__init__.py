"""A run, from config to report. Its interface is the command line; the modules are private."""
