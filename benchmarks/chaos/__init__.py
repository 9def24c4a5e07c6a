"""Payments through killed and frozen workers and restarted servers, judged by the payment service's own books."""
