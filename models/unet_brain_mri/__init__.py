"""The brain-MRI UNet of Buda, Saha and Mazurowski."""
