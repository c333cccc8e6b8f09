"""What runs inside an actor: one point in, one row out."""
