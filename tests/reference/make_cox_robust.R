# Writes cox_robust.json: coxph's robust errors and 90% intervals for the fits of cox_fit.json.
# Run it from this folder.
library(survival)
library(jsonlite)

given <- fromJSON("cox_fit.json", simplifyDataFrame = FALSE)
fits <- list()
for (case in given$fits) {
  data <- as.data.frame(given$data[[case$data]])
  clustered <- !is.null(data$id)
  if (!clustered && !case$weighted) next
  data$w <- if (case$weighted) data$weight else 1
  data$subject <- if (clustered) data$id else seq_len(nrow(data))
  outcome <- if (clustered) "Surv(start, stop, event)" else "Surv(stop, event)"
  terms <- c(case$variables, if (case$stratified) "strata(strata)")
  fit <- coxph(reformulate(terms, outcome), data, weights = w, cluster = subject, ties = case$ties,
               control = coxph.control(eps = 1e-11, toler.chol = 1e-13))
  table <- summary(fit, conf.int = 0.9)
  fits[[length(fits) + 1]] <- c(
    case[c("data", "ties", "stratified", "weighted", "variables")],
    list(clustered = clustered, se = table$coefficients[, "robust se"],
         lower = table$conf.int[, 3], upper = table$conf.int[, 4],
         p = table$coefficients[, "Pr(>|z|)"]))
}
versions <- list(R = as.character(getRversion()), survival = as.character(packageVersion("survival")))
write_json(list(versions = versions, fits = fits), "cox_robust.json", auto_unbox = TRUE, digits = 12)
