"""What NumPy, MATLAB and HDF5 files share: named arrays that hold one set or many."""
