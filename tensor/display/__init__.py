"""How a Tensor is shown, and the HTML that every display is made of. Nothing here is imported until it is needed."""
