"""One module for each kind of fault that the doctor looks for."""
