"""PTX as text: its syntax, and what a piece of it may do."""
