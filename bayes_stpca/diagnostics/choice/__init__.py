"""`choose_model`, and the plug-in fits by which it scores many models in seconds."""
