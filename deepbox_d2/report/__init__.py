"""Tables, visualizations, plots and the HTML report."""
