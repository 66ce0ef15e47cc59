from tensor.core.view cimport Deferred, View
