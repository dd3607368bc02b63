"""The book's figures, in one colour-blind-safe style. Each plotting function returns a `StyledFigure`."""
