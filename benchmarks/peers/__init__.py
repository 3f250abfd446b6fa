"""The trainers that evenstep is timed against. Each prints `parameters N`, and then `step N` as it trains."""
