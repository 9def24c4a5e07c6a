"""A hostile model, hostile people and failing servers, judged by the payment service's own books."""
