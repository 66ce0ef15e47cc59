from tensor.engine.storage import write_on_host as write_on_host  # MOVED
