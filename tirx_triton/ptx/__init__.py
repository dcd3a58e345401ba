"""PTX as text: its parser and printer, and what an opcode or a piece of code may do."""
