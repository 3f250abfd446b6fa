"""What several packages need. It imports none of them."""
