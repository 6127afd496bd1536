"""The multivariate normal that the default method, the draws and the test of MCAR build on."""
