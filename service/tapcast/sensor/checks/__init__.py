"""Status checks of inputs, lab results and residuals, and input sensitivity."""
