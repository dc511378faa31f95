"""The passes over an array of shapes in the forms that XLA makes fast, and the plan that picks one.

`gather` and `scatter` are thin matrix products and `spread` is a sum of squares. Each costs one to
three reads of the array and never copies it whole. The obvious `einsum` over `(n, points, 3)` costs
over sixty, because XLA transposes the data to be rid of the short last axis.

On a GPU, `fused` replaces the products with contractions that also centre the shapes.
"""
