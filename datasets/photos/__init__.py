"""A photo, its identity, what each split is for, and the photos that a model has learnt."""
