"""Every use of torch's private names, and every patch to torch."""
