def pytest_addoption(pluginmanager):
    pluginmanager.import_plugin("hil.testing")  # for its --bench
