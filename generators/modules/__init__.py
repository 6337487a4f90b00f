"""torch modules as distortions: a user's own, and diffusers' autoencoders.

They compute in float32, so unlike the zoo their last bits depend on the machine. torch is imported
only when one of them is made.
"""
