# The peer of the benchmarks: FOLDER THREADS [tune]. Prints its seconds and its RMSE.
suppressMessages({
  library(recosystem)
  library(data.table)
})
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
train <- fread(file.path(folder, "train.txt"))
test <- fread(file.path(folder, "test.txt"))

set.seed(1)  # unseeded, this build fits far worse
model <- Reco()
options <- list(
  dim = 40, niter = 7, lrate = 0.1, nthread = as.integer(arguments[2]),
  costp_l1 = 0, costq_l1 = 0, costp_l2 = 0.035, costq_l2 = 0.035, verbose = FALSE
)
source <- data_memory(train[[1]], train[[2]], train[[3]], index1 = TRUE)
if (length(arguments) > 2) {
  grid <- modifyList(options, list(
    dim = c(10, 20, 30), lrate = c(0.1, 0.2), costp_l2 = c(0.01, 0.1), costq_l2 = c(0.01, 0.1),
    nfold = 5, niter = 10, progress = FALSE
  ))
  seconds <- system.time(tuned <- model$tune(source, opts = grid))[["elapsed"]]
  cat(seconds, tuned$min$loss_fun, "\n")
  quit()
}
seconds <- system.time(model$train(source, opts = options))[["elapsed"]]
predicted <- model$predict(data_memory(test[[1]], test[[2]], index1 = TRUE), out_memory())
predicted <- pmin(pmax(predicted, min(train[[3]])), max(train[[3]]))
cat(seconds, sqrt(mean((predicted - test[[3]])^2)), "\n")
