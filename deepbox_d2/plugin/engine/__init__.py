"""Planning and running training and evaluation. `plugin.main.prepare` shows the order of the steps."""
