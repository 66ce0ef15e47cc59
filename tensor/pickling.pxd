from tensor.core.view cimport View
