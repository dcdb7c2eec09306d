pytest_plugins = ["hil.testing"]
