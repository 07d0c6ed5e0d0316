"""One home for each operation. It validates from shapes alone, and writes steps to a builder."""
