"""How a Tensor is shown, and the HTML that every display is made of. The HTML is imported when first needed."""
