"""Messages whose schema is in a registry. The format reads each as JSON; the output keeps its bytes."""
