"""Reading and checking configs, and the record of the settings that they hold."""
