// Package examples has no code. Each of its folders with a main.go is a program
// that can be copied alone, and its tests run them all against a scripted model.
package examples
