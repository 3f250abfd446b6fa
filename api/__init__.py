"""What `evenstep_api` offers to programs and to plugins."""
