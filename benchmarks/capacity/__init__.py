"""How many ports one machine polls at 20 s, and which resource limits them."""
