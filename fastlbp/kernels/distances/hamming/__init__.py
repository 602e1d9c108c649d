"""Counts differing bits between templates, over a search of shifts and views.

The gallery lies across the lanes, a byte for each image, and a byte holds a symbol of up to four bits. For a
probe's symbol, popcount(probe ^ gallery) is then one 16-entry shuffle for a whole register of images, on any
CPU, and a shift is only an offset. Other costs, such as masks, are other tables at no extra work. Where costs are
small, a table holds those of two probes in its two nibbles, and one shuffle serves both.
"""
