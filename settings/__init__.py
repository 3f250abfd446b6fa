"""Every flag with its rules, and how flags, recipes and a stored run combine. Nothing here loads TensorFlow."""
