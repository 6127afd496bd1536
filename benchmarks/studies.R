# Evaluate the R expressions of studies.py. DIRECTORY/NAME.R reads NAME.csv as `d`, and returns estimates and errors.
suppressMessages(for (name in c("survey", "survival", "lme4", "emmeans", "mmrm", "mice")) library(name, character.only = TRUE))

get_coefficients <- function(fit, estimates = coef(fit)) cbind(c(t(estimates)), sqrt(diag(as.matrix(vcov(fit)))))
get_marginals <- function(grid) {
  table <- as.data.frame(grid)
  as.matrix(table[, match("SE", names(table)) + c(-1, 0, 1)])
}
# The pooled estimates, their errors, and the CPU seconds that 20 draws and their survey regressions took.
pool_survey <- function(d, formula, create_design) {
  seconds <- system.time({
    draws <- complete(mice(d, m = 20, printFlag = FALSE, seed = 1), "all")
    pooled <- mitools::MIcombine(lapply(draws, function(draw) svyglm(formula, create_design(draw))))
  })[["user.self"]]
  cbind(get_coefficients(pooled), seconds)
}

for (script in list.files(commandArgs(TRUE), "\\.R$", full.names = TRUE)) {
  d <- read.csv(sub("R$", "csv", script), stringsAsFactors = TRUE, na.strings = "")
  result <- suppressWarnings(suppressMessages(source(script)$value))
  write.table(result, sub("R$", "out", script), row.names = FALSE, col.names = FALSE)
}
