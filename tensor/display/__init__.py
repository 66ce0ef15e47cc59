"""How a Tensor is shown, and the HTML that every display is made of. The HTML is imported when first needed.

Showing a Tensor reads each stored element a few times, so a broadcast is cheap, and a tape does not notice. An image
with its channels last has a map for each channel. Of many matrices, those with a NaN or an extreme are among the ones
shown. Names and messages stay text, with control characters spelled out.
"""
