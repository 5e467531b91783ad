"""Products of matrices that the network computes, such as attention's."""
